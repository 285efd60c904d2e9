"""Taking a person's values, or a whole output, out of all that timv keeps."""
