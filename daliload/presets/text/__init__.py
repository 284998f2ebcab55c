"""BERT, and LayoutLMv3's pages."""
