"""What a private site may show. Whatever is not listed here is left out."""
