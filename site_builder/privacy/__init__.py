"""What a page may show. Whatever is not listed here is left out."""
