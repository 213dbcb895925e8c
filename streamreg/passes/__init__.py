"""A pass over the data is a fold. Plans ask for passes, and one driver runs them."""
