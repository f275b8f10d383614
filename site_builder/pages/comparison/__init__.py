"""The pages that ask "is B better than A?": a comparison's and a settlement's."""
