"""Reports as single HTML pages that work offline."""
