"""Models of the returns, Q̂ and V̂, which doubly robust estimators correct with the weights."""
