-- The run's own tables, and triggers for two things that the final state could not show.

-- What atomic steps write. No unique key, so that a second write is kept for the checker.
CREATE TABLE chaos_effect (execution_id uuid NOT NULL, key text NOT NULL, token text NOT NULL);

-- Tells the client, after a lost answer, which try of a batch committed.
CREATE TABLE chaos_batch (number int PRIMARY KEY, try int NOT NULL);

-- The cases whose broken step works from now on.
CREATE TABLE chaos_repair (number int NOT NULL);

CREATE TABLE chaos_alarm (rule text NOT NULL, execution_id uuid NOT NULL, detail text NOT NULL);

-- Mailboxes and children outlive a race, but not with its tag. The workload has no other handle
-- open beside a race.
CREATE FUNCTION chaos_leftovers() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos_alarm
    SELECT 'subscriptions', execution_id, format('%L outlived the race %L', key, NEW.key)
    FROM durable_tasks_subscription
    WHERE execution_id = NEW.execution_id
        AND (race_step_key IS NOT NULL OR NOT (is_mailbox OR target IS NOT NULL));
    RETURN NULL;
END $$;

CREATE CONSTRAINT TRIGGER chaos_leftovers AFTER INSERT OR UPDATE OF status ON durable_tasks_step
DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
WHEN (NEW.kind = 'race' AND NEW.status IN ('succeeded', 'timed_out'))
EXECUTE FUNCTION chaos_leftovers();

CREATE FUNCTION chaos_second_end() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO chaos_alarm
    VALUES ('endings', OLD.id, format('was set to %s after it had %s', NEW.status, OLD.status));
    RETURN NULL;
END $$;

CREATE TRIGGER chaos_second_end AFTER UPDATE ON durable_tasks_execution FOR EACH ROW
WHEN (
    OLD.status IN ('succeeded', 'cancelled')
    AND (OLD.status, OLD.result, OLD.finished_at)
        IS DISTINCT FROM (NEW.status, NEW.result, NEW.finished_at)
)
EXECUTE FUNCTION chaos_second_end();
