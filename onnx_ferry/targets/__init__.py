"""What a graph can become. Each target states what it has, and knows no source."""
