WITH settings AS (
    SELECT substr(setting, length('timezone=') + 1) AS zone, setrole, setdatabase
    FROM pg_db_role_setting, unnest(setconfig) setting
    WHERE lower(setting) LIKE 'timezone=%' AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))),
server AS (SELECT coalesce((SELECT zone FROM settings WHERE setrole = 0 ORDER BY setdatabase DESC LIMIT 1), $in_file) AS zone),
-- initdb gives the log the same zone as sessions, and any role can see that setting.
zones AS (SELECT coalesce(zone, current_setting('log_timezone')) AS zone FROM server UNION SELECT zone FROM settings WHERE setrole <> 0)
SELECT json_build_array(
    ARRAY(SELECT zone FROM zones
          WHERE EXISTS (SELECT FROM unnest(ARRAY[now(), now() + '6 months']) moment
                        WHERE moment AT TIME ZONE zone <> moment AT TIME ZONE 'UTC') ORDER BY 1),
    (SELECT zone IS NOT NULL FROM server))
