"""What an audit or a forecast found: as data, JSON, one screen of text and one HTML file."""
