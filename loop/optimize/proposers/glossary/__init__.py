"""The keyless proposer: it edits each label's definition as one would a glossary."""
