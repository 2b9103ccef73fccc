"""Building, checking and describing a release."""
