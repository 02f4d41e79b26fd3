package analyze

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"trimtab/model"
	"trimtab/model/profile"
)

const maxProfileBytes = 256 * model.MiB

// ReadProfile reads a file that Report.Save wrote.
func ReadProfile(path string) (profile.Profile, error) {
	file, err := os.Open(path)
	if err != nil {
		return profile.Profile{}, err
	}
	defer file.Close()
	tooLarge := fmt.Errorf("%s: the limit is %v for a profile", path, maxProfileBytes)
	if info, err := file.Stat(); err == nil && model.Bytes(info.Size()) > maxProfileBytes {
		return profile.Profile{}, tooLarge
	}
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), int64(maxProfileBytes)+1))
	if err != nil {
		return profile.Profile{}, err
	}
	if model.Bytes(len(data)) > maxProfileBytes {
		return profile.Profile{}, tooLarge
	}
	p, err := profile.Parse(data)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return p, err
}

// mayHoldProfile keeps `--profile *.json` from overwriting a file of traces.
func mayHoldProfile(path string) error {
	if info, _ := os.Stat(path); info == nil || !info.Mode().IsRegular() || info.Size() == 0 {
		return nil
	}
	if _, err := ReadProfile(path); errors.Is(err, os.ErrPermission) {
		return err
	} else if err != nil {
		return fmt.Errorf("%s exists and is not a profile of this version; remove it, or give --profile another file", path)
	}
	return nil
}

// Save writes all that was learned to Options.ProfileFile, if there is one.
func (r *Report) Save() error {
	if r.profileFile == "" {
		return nil
	}
	if r.partial {
		return fmt.Errorf("%s was not written, since it would lack those traces", r.profileFile)
	}
	data, err := json.MarshalIndent(r.profile, "", "  ")
	if err == nil {
		err = os.WriteFile(r.profileFile, append(data, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("write the profile: %w", err)
	}
	return nil
}
