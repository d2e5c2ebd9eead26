"""Other stores, set up on loopback to be measured against."""
