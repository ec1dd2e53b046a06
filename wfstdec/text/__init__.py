"""Reading and writing files and spreadsheets, and the tokens that spell text."""
