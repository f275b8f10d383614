"""What a run leaves behind: admitted, scored and sealed."""
