"""Answers that rest on the user's word that the state is Markov.

A model that is fitted to the logged moves needs no product of weights, so it can speak of large
changes over long horizons, of whole lifetimes from a log that was cut off, and of endless streams.

For discrete states, `counts` adds up the moves, `chain` follows a policy through them, `influence`
finds what each row adds to the error and to the tests, and `tabular` puts those together. For
features, `linear_fit` and `on_features` do. Either gives an `answer`, with any reason for
`withholding` it.
"""
