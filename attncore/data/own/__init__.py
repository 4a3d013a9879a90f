"""A user's own graph or molecules, from DataFrames or from files as people save them."""
