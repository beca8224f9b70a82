// Command cron-tables checks the cron parser against reference tables.
//
//	go run ./scripts/cron-tables [-v] FOLDER
//
// Each .tsv file in the folder has a header line and the columns dialect,
// expression, zone, after and next. In an expression, \t stands for a tab. Next
// is a time in RFC 3339, "never" or "error". A row passes when the expression
// gives next with the dialect as its prefix, and without the prefix either
// gives the same or is refused as ambiguous. A row that expects an error is
// judged with the prefix alone, since another dialect may accept it.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/tiered-go/tiered/internal/cronexpr"
)

func main() {
	log.SetFlags(0)
	verbose := flag.Bool("v", false, "show how each expression is read without its prefix")
	flag.Parse()
	if flag.NArg() != 1 {
		log.Fatal("usage: cron-tables [-v] FOLDER")
	}
	entries, err := os.ReadDir(flag.Arg(0))
	if err != nil {
		log.Fatal(err)
	}

	var passed, failed int
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".tsv" {
			continue
		}
		data, err := os.ReadFile(filepath.Join(flag.Arg(0), entry.Name()))
		if err != nil {
			log.Fatal(err)
		}
		for i, line := range strings.Split(string(data), "\n") {
			if line = strings.TrimSuffix(line, "\r"); i == 0 || line == "" {
				continue
			}
			if err := check(strings.Split(line, "\t"), *verbose); err != nil {
				fmt.Printf("%s:%d: %v\n", entry.Name(), i+1, err)
				failed++
			} else {
				passed++
			}
		}
	}
	if passed+failed == 0 {
		log.Fatalf("no rows in the .tsv files of %s", flag.Arg(0))
	}
	fmt.Printf("%d passed, %d failed\n", passed, failed)
	if failed > 0 {
		os.Exit(1)
	}
}

func check(cells []string, verbose bool) error {
	if len(cells) < 5 {
		return errors.New("the row has fewer than 5 columns")
	}
	expr, want := strings.ReplaceAll(cells[1], `\t`, "\t"), cells[4]
	zone, err := cronexpr.LoadZone(cells[2])
	if err != nil {
		return err
	}
	after, err := time.Parse(time.RFC3339, cells[3])
	if err != nil {
		return err
	}
	after = after.In(zone)

	prefixed := cells[0] + ":" + expr
	if got, detail := evaluate(prefixed, after); got != want {
		return fmt.Errorf("%q: got %s, want %s (%s)", prefixed, got, want, detail)
	}
	got, detail := evaluate(expr, after)
	if verbose {
		fmt.Printf("%-32q %s\n", expr, detail)
	}
	if got != want && want != "error" && !strings.Contains(detail, "ambiguous") {
		return fmt.Errorf("%q: got %s, want %s (%s)", expr, got, want, detail)
	}
	return nil
}

// evaluate returns what belongs in the next column, and the description or the error.
func evaluate(expr string, after time.Time) (next, detail string) {
	e, err := cronexpr.Parse(expr)
	if err != nil {
		return "error", err.Error()
	}
	slot := e.Next(after)
	if slot.IsZero() {
		return "never", e.Describe()
	}
	return slot.Format(time.RFC3339), e.Describe()
}
