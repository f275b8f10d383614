"""This package turns another optimizer's run into a log. It imports no optimizer or pickle."""
