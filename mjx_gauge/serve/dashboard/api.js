// Requests to the server.

const POLL_TIMEOUT_MS = 10000;

// Returns the response, or throws an Error with the server's message, `status` and `fields`. `status` is undefined if
// there was no response. The URL is rebuilt because fetch rejects one that inherits a password from the page's.
export async function request(route, options) {
  const response = await fetch(new URL(route, location.origin + location.pathname), options).catch((cause) => {
    throw new Error("The server does not answer.", { cause });
  });
  if (response.ok) return response;
  const { detail, fields } = await response.json().catch(() => ({ detail: response.statusText }));
  throw Object.assign(new Error(detail), { status: response.status, fields });
}

export const requestJson = async (route, options) => (await request(route, options)).json();

// A dropped connection may never fail by itself.
export const pollJson = (route) => requestJson(route, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });

// Resolves when the report, comparison or video at `route` has been rendered, without downloading it.
export async function waitForArtifact(route) {
  const response = await request(route, { headers: { Range: "bytes=0-0" } });
  await response.body.cancel();
}
