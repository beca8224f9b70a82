package cronexpr

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"
)

const maxZoneName = 64

var (
	// zones maps a name in lower case to its *time.Location. Only names that
	// load are kept, and zoneName admits one spelling of each, so the size of
	// the zone database bounds it.
	zones sync.Map

	zoneName = regexp.MustCompile(`^[a-z0-9_+-]+(/[a-z0-9_+-]+)*$`)
	zoneWord = regexp.MustCompile(`[a-z0-9]+`)
)

// irregularWords are the words in IANA names that are not simply capitalized.
var irregularWords = strings.Fields(`au es of
	ACT CET CHAT EET EST GB GMT HST IN LHI MET MST NSW NZ PRC ROC ROK SU UCT US UTC WET
	BajaNorte BajaSur ComodRivadavia DeNoronha DumontDUrville EasterIsland McMurdo`)

// LoadZone returns the zone with an IANA name, such as Europe/Berlin. It
// ignores letter case and surrounding blanks, and takes a blank inside the name
// for an underscore. Every spelling of a name gives the same *time.Location.
func LoadZone(name string) (*time.Location, error) {
	name = strings.TrimSpace(name)
	if name == "" {
		return nil, errors.New("the time zone is empty; give an IANA name such as Europe/Berlin")
	}
	if len(name) > maxZoneName {
		return nil, fmt.Errorf("the time zone's name is %d bytes long, and the limit is %d", len(name), maxZoneName)
	}
	typed := strings.Join(strings.Fields(name), "_")
	key := strings.ToLower(typed)
	if loc, ok := zones.Load(key); ok {
		return loc.(*time.Location), nil
	}
	if zoneName.MatchString(key) {
		// The name as typed is for zones newer than irregularWords.
		for _, spelling := range []string{zoneWord.ReplaceAllStringFunc(key, spellWord), typed} {
			if loc, err := time.LoadLocation(spelling); err == nil {
				shared, _ := zones.LoadOrStore(strings.Clone(key), loc)
				return shared.(*time.Location), nil
			}
		}
	}
	if _, err := time.LoadLocation("Etc/UTC"); err != nil {
		return nil, fmt.Errorf("cannot load time zone %q: this machine has no zone database; install tzdata or import time/tzdata", name)
	}
	return nil, fmt.Errorf("unknown time zone %q; give an IANA name such as Europe/Berlin, America/New_York or UTC", name)
}

func spellWord(word string) string {
	for _, spelling := range irregularWords {
		if strings.EqualFold(word, spelling) {
			return spelling
		}
	}
	if strings.ContainsAny(word, "0123456789") { // EST5EDT, GMT0
		return strings.ToUpper(word)
	}
	return strings.ToUpper(word[:1]) + word[1:]
}
