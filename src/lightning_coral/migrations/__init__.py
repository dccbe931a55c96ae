"""All that knows an earlier file format. It turns old state into today's on loading, so the rest knows one format."""
