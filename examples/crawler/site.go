package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync"
)

const perListing = 10

// sites serves news sites whose articles are numbered from 1, and counts fetches.
type sites struct {
	http.ServeMux
	onFetch func(total int)

	mu       sync.Mutex
	articles int // on each site
	fetches  map[string]int
	total    int
}

func newSites(articles int, onFetch func(total int)) *sites {
	s := &sites{articles: articles, onFetch: onFetch, fetches: map[string]int{}}
	serve(s, "GET /{site}", func(r *http.Request, base string) index {
		after, _ := strconv.Atoi(r.URL.Query().Get("after")) // none means all
		front := index{Newest: s.articles}
		for first := after + 1; first <= s.articles; first += perListing {
			front.Listings = append(front.Listings, fmt.Sprintf("%s/list/%d", base, first))
		}
		return front
	})
	serve(s, "GET /{site}/list/{first}", func(r *http.Request, base string) (urls []string) {
		first, _ := strconv.Atoi(r.PathValue("first"))
		for id := max(first, 1); id < first+perListing && id <= s.articles; id++ {
			urls = append(urls, fmt.Sprintf("%s/article/%d", base, id))
		}
		return urls
	})
	serve(s, "GET /{site}/article/{id}", func(r *http.Request, _ string) string {
		return "Story " + r.PathValue("id") + " of " + r.PathValue("site")
	})
	return s
}

func serve[T any](s *sites, pattern string, page func(r *http.Request, base string) T) {
	s.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.fetches["http://"+r.Host+r.URL.String()]++
		s.total++
		s.onFetch(s.total)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(page(r, "http://"+r.Host+"/"+r.PathValue("site"))) // the crawler may have been killed
	})
}

func (s *sites) publish(more int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.articles += more
}

// count returns how often each URL has been fetched, and how many fetches that makes.
func (s *sites) count() (map[string]int, int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.fetches), s.total
}
