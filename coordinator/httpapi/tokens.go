package httpapi

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"trimtab/internal/api"
	"trimtab/model"
)

// minTokenLength keeps a truncated file from becoming an easy guess.
const minTokenLength = 16

// LoadTokens reads the API's tokens from the state directory, and makes those that it lacks.
// The problems tell of token files that could not be written.
func LoadTokens(dir string, log *slog.Logger) (tokens api.Tokens, problems []model.Problem) {
	load := func(name string) string {
		path := filepath.Join(dir, name)
		token, err := api.ReadToken(path)
		if err == nil && len(token) >= minTokenLength {
			return token
		}
		if !errors.Is(err, fs.ErrNotExist) {
			log.Warn("replacing a token file that is unreadable or too short", "path", path, "least_length", minTokenLength)
		}
		// If it cannot be saved, nobody knows the token, and the API stays closed.
		token = rand.Text()
		if err := writeToken(path, token); err != nil {
			message := fmt.Sprintf("cannot save a token: %v. API calls that need it are refused; fix that and restart", err)
			problems = append(problems, model.Problem{Code: model.ProblemState, Message: message})
			log.Warn(message)
		}
		return token
	}
	tokens = api.Tokens{Admin: load(api.AdminTokenFile), Read: load(api.ReadTokenFile), Gateway: load(api.GatewayTokenFile)}
	return tokens, problems
}

// SaveTokens puts the tokens that follow from a cluster's key where the command line looks for them.
func SaveTokens(dir string, tokens api.Tokens) error {
	save := func(name, token string) error { return writeToken(filepath.Join(dir, name), token) }
	return errors.Join(save(api.AdminTokenFile, tokens.Admin), save(api.ReadTokenFile, tokens.Read), save(api.GatewayTokenFile, tokens.Gateway))
}

// writeToken makes a new file, so as not to inherit a looser mode from an old one.
func writeToken(path, token string) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.WriteString(token + "\n")
	return errors.Join(err, file.Sync(), file.Close())
}
