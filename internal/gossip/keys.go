package gossip

import (
	"bytes"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"trimtab/internal/api"
)

const (
	keyBytes        = 32
	maxKeys         = 8
	maxKeyFileBytes = 64 << 10
)

// Key is a cluster's secret.
type Key [keyBytes]byte

// NewKey returns a random key as a key file spells it.
func NewKey() string {
	var k Key
	_, _ = rand.Read(k[:]) // it never fails
	return base64.StdEncoding.EncodeToString(k[:])
}

// derive returns a token for one purpose. Neither the key nor any other token can be computed from it.
func (k Key) derive(purpose string) string {
	mac := hmac.New(sha256.New, k[:])
	mac.Write([]byte("trimtab " + purpose))
	return base32.StdEncoding.EncodeToString(mac.Sum(nil)[:20])
}

// ID is a short name for the key, which is safe to log and to gossip.
func (k Key) ID() string { return strings.ToLower(k.derive("key id")[:8]) }

// ReadKeys returns the keys in a file, which has one on each line. The first
// encrypts, and all are accepted. No error quotes the file.
func ReadKeys(path string) ([]Key, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the cluster key: %w", err)
	}
	defer file.Close()
	data, err := io.ReadAll(transform.NewReader(io.LimitReader(file, maxKeyFileBytes+1), unicode.BOMOverride(transform.Nop)))
	if err != nil {
		return nil, fmt.Errorf("read the cluster key: %w", err)
	}
	if len(data) > maxKeyFileBytes {
		return nil, fmt.Errorf("%s is no key file: the limit is %d KiB", path, maxKeyFileBytes>>10)
	}
	var keys []Key
	for i, line := range bytes.Split(data, []byte("\n")) {
		text, _, _ := strings.Cut(string(line), "#")
		if text = strings.Trim(strings.TrimSpace(text), `"'`); text == "" {
			continue
		}
		key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(text, "="))
		if err != nil || len(key) != keyBytes {
			return nil, fmt.Errorf("%s:%d: not a cluster key; want one on each line, as `trimtab keygen` prints it", path, i+1)
		}
		if !slices.Contains(keys, Key(key)) {
			keys = append(keys, Key(key))
		}
	}
	if len(keys) == 0 || len(keys) > maxKeys {
		return nil, fmt.Errorf("%s holds %d keys, and must hold 1 to %d; `trimtab keygen` prints one", path, len(keys), maxKeys)
	}
	return keys, nil
}

// Tokens returns the API tokens that are derived from the key.
func (k Key) Tokens() api.Tokens {
	return api.Tokens{Admin: k.derive("admin token"), Read: k.derive("read token"), Gateway: k.derive("gateway token")}
}

// Tokens returns the API's tokens, a set for each key.
func (m *Mesh) Tokens() (tokens []api.Tokens) {
	for _, key := range m.Keys() {
		tokens = append(tokens, key.Tokens())
	}
	return tokens
}

// Keys returns the keys in force, starting with the one that encrypts.
func (m *Mesh) Keys() []Key { return *m.keys.Load() }

func (m *Mesh) reloadKeys() (changed bool) {
	keys, err := ReadKeys(m.config.KeyFile)
	if changed = err == nil && !slices.Equal(keys, m.Keys()); changed {
		err = m.install(keys)
		m.config.Log.Info("the key file has changed", "key", keys[0].ID(), "accepted", len(keys))
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keyErr = err
	return changed
}

// install replaces memberlist's keys. It never leaves the keyring empty, which would turn encryption off.
func (m *Mesh) install(keys []Key) (err error) {
	for _, key := range keys {
		err = errors.Join(err, m.ring.AddKey(key[:]))
	}
	err = errors.Join(err, m.ring.UseKey(keys[0][:]))
	for _, key := range slices.Clone(m.ring.GetKeys()) {
		if !slices.Contains(keys, Key(key)) {
			err = errors.Join(err, m.ring.RemoveKey(key))
		}
	}
	m.keys.Store(&keys)
	return err
}
