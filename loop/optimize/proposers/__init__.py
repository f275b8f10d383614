"""Private: what turns feedback into a revised prompt."""
