"""Detection of incidents and other alerts, and their delivery."""
