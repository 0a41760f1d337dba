"""Azure Personalizer's API, as a translation onto our own. A loop is an experiment."""
