"""The pages that set two variants against each other: a comparison's and a settlement's."""
