/** What a tool with no output schema gives. `json()` is its structured content, or else its text parsed. */
interface ToolTextResult { text: string; content: { type: string; text?: string }[]; structuredContent?: unknown; json<T = any>(): T }
/** What a failed call throws. */
interface ToolCallError extends Error { code: string; path: string }
declare var ToolCallError: { new (): ToolCallError };
