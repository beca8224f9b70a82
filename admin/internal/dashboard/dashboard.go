// Package dashboard holds the pages of the admin handler: plain ES modules and CSS that call the JSON API by
// relative URLs, so that they need no build step and work under any prefix.
package dashboard

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed static
var static embed.FS

// Handler serves the page at "/" and what it loads under "/assets/". None of it holds data, so it needs no sign-in.
func Handler() http.Handler {
	files, err := fs.Sub(static, "static")
	if err != nil {
		panic(err) // the folder is embedded above
	}
	return http.FileServerFS(files)
}
