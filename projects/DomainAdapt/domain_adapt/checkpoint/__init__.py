"""The checkpoint format, the files that weights come from, and the models they go into."""
