"""The answers for factored models: their records, views and file."""
