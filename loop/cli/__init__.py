"""Each command here parses its options, calls a public function, and prints the result."""
