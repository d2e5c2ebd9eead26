"""`cargo xtask bench`: Shoal beside other stores, in turns, under the same load."""
