"""Answers that rest on the user's word that the state is Markov.

A model that is fitted to the logged moves needs no product of weights, so it can speak of large
changes over long horizons, of whole lifetimes from a log that was cut off, and of endless streams.
`counts` adds up the moves, `chain` follows a policy through them, `influence` finds what each row
adds to the error and tests the assumption, and `answer` gives the interval or withholds it.
"""
