"""Read a labelled set: folders, tables and the exports of labelling tools."""
