-- One step of a search: the next matches among a bounded number of rows, so that no filter makes a statement long.
-- The last row of the window comes back even if it does not match, because the next step starts there.
SELECT coalesce(json_agg(json_build_array(
    finished_at, seq, ends_window, CASE WHEN matches THEN ($item) END)), '[]')
FROM (
    SELECT * FROM (
        SELECT *, row_number() OVER () = $window AS ends_window FROM ($rows LIMIT $window) examined
    ) numbered
    WHERE matches OR ends_window LIMIT $limit
) found
