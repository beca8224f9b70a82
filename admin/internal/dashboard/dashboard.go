// Package dashboard holds the pages of the admin handler: plain ES modules and CSS that call the JSON API by
// relative URLs, so that they need no build step and work under any prefix.
package dashboard

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"fmt"
	"net/http"
	"time"
)

//go:embed static
var static embed.FS

// Handler serves the page at "/" and what it loads under "/assets/". None of it holds data, so it needs no sign-in.
func Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.URL.Path
		if name == "/" {
			name = "/index.html"
		}
		content, err := static.ReadFile("static" + name)
		if err != nil {
			http.NotFound(w, r)
			return
		}
		// Browsers ask again each time, so that an upgrade never mixes old modules with new ones.
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", fmt.Sprintf(`W/"%.12x"`, sha256.Sum256(content)))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	})
}
