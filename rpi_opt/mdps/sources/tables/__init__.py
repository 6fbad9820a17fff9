"""Understanding a table of outcomes, whether it comes from a data frame or from a text file."""
