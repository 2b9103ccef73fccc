"""Great Expectations suites, installed as `softabsa.expectations`."""
