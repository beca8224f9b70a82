package sqlite

// OpenWrapped is Open with something between the store and its database.
var OpenWrapped = open
