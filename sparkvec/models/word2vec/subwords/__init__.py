"""Words that are composed of the rows of their features, such as character n-grams."""
