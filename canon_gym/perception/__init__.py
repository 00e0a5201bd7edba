"""Labels and depth from pixels, and the `Canonicalizer` that turns them into a view."""
