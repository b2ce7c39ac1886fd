"""The checks behind `retinue doctor`. They only read."""
