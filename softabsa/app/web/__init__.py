"""The explorer, the HTML report and the study page."""
