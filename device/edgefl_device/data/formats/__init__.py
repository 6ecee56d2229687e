"""From bytes to rows, a file for each format. Arrays, images and recordings are read whole."""
