"""The core's data: what it knows, stores, takes in and gives out. No decisions."""
