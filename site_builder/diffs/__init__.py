"""Works out how one prompt differs from another, and which edit wrote each part."""
