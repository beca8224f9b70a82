package main

import (
	"context"
	"database/sql"
	"net/url"
	"path/filepath"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	_ "modernc.org/sqlite" // the driver of every side

	"github.com/tiered-go/tiered"
)

func sqliteSuite(b *bench) {
	oneWideRun.compare(b, sqliteFiles{}, 40)
	smallRuns.compare(b, sqliteFiles{}, 25)
	singleRuns.compare(b, sqliteFiles{}, 8)
	chain.compare(b, sqliteFiles{}, 2)
}

type sqliteFiles struct{}

func (sqliteFiles) tiered(ctx context.Context, job tiered.Job) *node { return onNewFile(ctx, job) }

// sql opens a file as durably as tiered does. One connection spares the peers
// SQLite's busy handler, which sleeps.
func (sqliteFiles) sql(ctx context.Context) (*sql.DB, func()) {
	dir, remove := tempDir()
	dsn := url.URL{Scheme: "file", Path: filepath.Join(dir, "peer.db"), RawQuery: url.Values{
		"_pragma": {"busy_timeout(30000)", "journal_mode(WAL)", "synchronous(FULL)"},
		"_txlock": {"immediate"},
	}.Encode()}
	db := must(sql.Open("sqlite", dsn.String()))
	db.SetMaxOpenConns(1)
	return db, func() {
		defer remove()
		defer db.Close()
		var settings string
		row := db.QueryRowContext(context.WithoutCancel(ctx), `SELECT journal_mode || ' ' || synchronous FROM pragma_journal_mode, pragma_synchronous`)
		check(row.Scan(&settings))
		expect("the peer's journal_mode and synchronous at the end", settings, "wal 2")
	}
}

func (f sqliteFiles) river(ctx context.Context, l *load, runs int) float64 {
	db, release := f.sql(ctx)
	defer release()
	return timeRiver(ctx, riversqlite.New(db), l, runs)
}

func (f sqliteFiles) dbos(ctx context.Context) (dbos.Config, func()) {
	db, release := f.sql(ctx)
	return dbos.Config{SQLiteSystemDB: db}, release
}
