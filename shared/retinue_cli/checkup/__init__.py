"""The checks behind `retinue doctor`. They change none of a namespace's data."""
