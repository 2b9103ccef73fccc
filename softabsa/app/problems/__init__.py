"""Discovery, counting and user edits of a workspace's problems."""
