"""Each library's conventions, over the one stepping core."""
